/* Keeps `bailey-http` running, and gives each of its connections the rights of what it proves. */
#pragma once

#include "daemon/manager.h"

/* In whose cgroups it runs, so that all its connections together have one caller's bounds. */
#define HTTP_ACCOUNT KEY_CALLER_FIRST

/* It does nothing without --http. Connections wait until the agent is open. */
int http_server_start(struct manager *manager);
void http_server_stop(struct manager *manager);
