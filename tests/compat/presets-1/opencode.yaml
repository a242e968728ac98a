# opencode, with your settings, and your keys or login, which the sandbox never holds.
version: 1
use: dev
home: opencode-{project}
files:
  import:
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/AGENTS.md
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/opencode.json
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/opencode.jsonc
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/tui.json
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/agents
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/commands
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/skills
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/themes
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/plugins
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/tools
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/package.json
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/package-lock.json
    - ${XDG_CONFIG_HOME:-~/.config}/opencode/node_modules
    - ${XDG_CACHE_HOME:-~/.cache}/opencode/bin
    - ~/.claude/CLAUDE.md
    - ~/.claude/skills
    - ~/.agents/skills
    - /etc/opencode
net:
  allow: GET https://models.opencode.ai/*
env:
  OPENCODE_DISABLE_AUTOUPDATE: "1"
secrets:
  ANTHROPIC_API_KEY:
    from:
      variable: ANTHROPIC_API_KEY
      file: ${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json
      token: anthropic.key
      keep: anthropic.type
    to: POST https://api.anthropic.com/v1/messages
    only: true
  OPENAI_API_KEY:
    from:
      variable: OPENAI_API_KEY
      file: ${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json
      token: openai.key
      keep: openai.type
    to: GET,POST https://api.openai.com/v1/responses
    only: true
  OPENAI_LOGIN:
    from:
      file: ${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json
      token: openai.access
      refresh_token: openai.refresh
      expires_at: openai.expires
      keep: [openai.type, openai.accountId]
      token_url: https://auth.openai.com/oauth/token
      client_id: app_EMoamEEZ73f0CkXaXp7hrann
    to: GET,POST https://chatgpt.com/backend-api/codex/responses
    only: true
  OPENROUTER_API_KEY:
    from:
      variable: OPENROUTER_API_KEY
      file: ${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json
      token: openrouter.key
      keep: openrouter.type
    to: POST https://openrouter.ai/api/v1/chat/completions
    only: true
  GEMINI_API_KEY:
    from:
      variable: GEMINI_API_KEY
      file: ${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json
      token: google.key
      keep: google.type
    to: POST https://generativelanguage.googleapis.com/v1beta/models/*
    only: true
