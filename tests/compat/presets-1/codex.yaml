# Codex, with your settings, and your key or login, which the sandbox never holds.
version: 1
use: dev
home: codex-{project}
files:
  import:
    - ${CODEX_HOME:-~/.codex}/AGENTS.md
    - ${CODEX_HOME:-~/.codex}/AGENTS.override.md
    - ${CODEX_HOME:-~/.codex}/config.toml
    - ${CODEX_HOME:-~/.codex}/prompts
    - ~/.agents/skills
    - /etc/codex/config.toml
    - /etc/codex/requirements.toml
  create:
    # Its own sandbox needs namespaces, which cannot be made inside.
    /etc/codex/managed_config.toml: |
      sandbox_mode = "danger-full-access"
      cli_auth_credentials_store = "file"
      check_for_update_on_startup = false
      analytics.enabled = false
      features = {apps = false, plugins = false, daemon_auto_start = false}
secrets:
  OPENAI_API_KEY:
    from:
      variable: OPENAI_API_KEY
      file: ${CODEX_HOME:-~/.codex}/auth.json
      token: OPENAI_API_KEY
    to:
      - GET,POST https://api.openai.com/v1/responses
      - POST https://api.openai.com/v1/responses/compact
      - GET https://chatgpt.com/backend-api/codex/models
    only: true
  CODEX_LOGIN:
    from:
      file: ${CODEX_HOME:-~/.codex}/auth.json
      token: tokens.access_token
      refresh_token: tokens.refresh_token
      id_token: tokens.id_token
      refreshed_at: last_refresh
      keep: [auth_mode, tokens.account_id]
      token_url: https://auth.openai.com/oauth/token
      client_id: app_EMoamEEZ73f0CkXaXp7hrann
      encoding: json
    to:
      - GET,POST https://chatgpt.com/backend-api/codex/responses
      - POST https://chatgpt.com/backend-api/codex/responses/compact
      - GET https://chatgpt.com/backend-api/codex/models
      - GET https://chatgpt.com/backend-api/wham/accounts/check
      - GET https://chatgpt.com/backend-api/wham/config/bundle
      - GET https://chatgpt.com/backend-api/wham/rate-limit-reset-credits
      - GET https://chatgpt.com/backend-api/wham/security-setup
      - GET https://chatgpt.com/backend-api/wham/settings/user
      - GET https://chatgpt.com/backend-api/wham/usage
    only: true
