# Claude Code, with your settings, and your key or login, which the sandbox never holds.
version: 1
use: dev
home: claude-{project}
files:
  import:
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/CLAUDE.md
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/keybindings.json
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/agents
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/commands
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/hooks
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/output-styles
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/rules
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/skills
    - /etc/claude-code/CLAUDE.md
    - /etc/claude-code/managed-settings.json
  create:
    # Its own sandbox needs namespaces, which cannot be made inside.
    /etc/claude-code/managed-settings.d/zz-bailey.json: '{"sandbox": {"enabled": false}}'
    ~/.claude.json: '{"hasCompletedOnboarding": true}'
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
secrets:
  ANTHROPIC_API_KEY:
    from: {variable: ANTHROPIC_API_KEY}
    to: api.anthropic.com:443
    only: true
  CLAUDE_CONSOLE_KEY:
    from:
      file: ${CLAUDE_CONFIG_DIR:-~}/.claude.json
      token: primaryApiKey
    to: api.anthropic.com:443
    only: true
  CLAUDE_CODE_OAUTH_TOKEN:
    from:
      variable: CLAUDE_CODE_OAUTH_TOKEN
      file: ${CLAUDE_CONFIG_DIR:-~/.claude}/.credentials.json
      token: claudeAiOauth.accessToken
      refresh_token: claudeAiOauth.refreshToken
      expires_at: claudeAiOauth.expiresAt
      keep: [claudeAiOauth.scopes, claudeAiOauth.subscriptionType, claudeAiOauth.rateLimitTier]
      token_url: https://platform.claude.com/v1/oauth/token
      client_id: 9d1c250a-e61b-44d9-88ed-5944d1962f5e
      encoding: json
      lock: ${CLAUDE_CONFIG_DIR:-~/.claude}/.oauth_refresh.lock
    to:
      - POST https://api.anthropic.com/v1/messages
      - POST https://api.anthropic.com/v1/messages/count_tokens
      - GET https://api.anthropic.com/v1/models/**
      - GET https://api.anthropic.com/api/claude_code/settings
      - GET https://api.anthropic.com/api/claude_code/policy_limits
      - GET https://api.anthropic.com/api/oauth/profile
      - GET https://api.anthropic.com/api/oauth/usage
    only: true
