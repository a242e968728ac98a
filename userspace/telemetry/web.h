/* The frontend that serves /metrics, /healthz and /readyz. */
#pragma once

/* Serves until its link closes. */
int web_main(void);
