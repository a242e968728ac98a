/* E2B's calls. Each is served after its caller has logged in, and its JSON body has been read. */
#pragma once

#include "daemon/http/agent.h"

/* The newest version of E2B's own server whose features are all offered, or refused by name. */
#define ENVD_VERSION "0.5.7"
#define DEFAULT_TIMEOUT_SECONDS 300
#define LABEL_TEMPLATE "bailey/template"

typedef int call_server(struct visit *visit);

/* create.c */
call_server serve_new_sandbox, serve_fork, serve_network;

/* sandboxes.c */
call_server serve_sandbox, serve_kill, serve_timeout, serve_refresh, serve_pause, serve_resume,
    serve_connect, serve_metrics, serve_snapshot, serve_remove_snapshot;

/* lists.c */
call_server serve_list, serve_list_running, serve_list_snapshots;

/* processes.c */
call_server serve_start, serve_attach, serve_processes, serve_resize, serve_input,
    serve_input_stream, serve_signal, serve_close_stdin;

/* files.c */
call_server serve_stat, serve_make_folder, serve_move, serve_list_folder, serve_remove, serve_watch;

/* transfer.c */
call_server serve_download, serve_upload;

/* code.c */
call_server serve_execute, serve_create_context, serve_list_contexts, serve_restart_context,
    serve_remove_context;
