# Gemini CLI, with your settings, and your key or login, which the sandbox never holds.
version: 1
use: dev
home: gemini-cli-{project}
files:
  import:
    - ${GEMINI_CLI_HOME:-~}/.gemini/GEMINI.md
    - ${GEMINI_CLI_HOME:-~}/.gemini/settings.json
    - ${GEMINI_CLI_HOME:-~}/.gemini/google_accounts.json
    - ${GEMINI_CLI_HOME:-~}/.gemini/agents
    - ${GEMINI_CLI_HOME:-~}/.gemini/commands
    - ${GEMINI_CLI_HOME:-~}/.gemini/policies
    - ${GEMINI_CLI_HOME:-~}/.gemini/skills
    - ~/.agents/skills
  create:
    # Its shell has git pass over the system's settings, among which yours arrive.
    ~/.gitconfig: |
      [include]
      path = /etc/gitconfig
net:
  deny: play.googleapis.com # usage statistics
env:
  # Its own sandbox needs a container or namespaces, which cannot be made inside.
  GEMINI_SANDBOX: "false"
  GEMINI_CLI_TRUST_WORKSPACE: "true"
  GOOGLE_CLOUD_PROJECT:
secrets:
  GEMINI_API_KEY:
    from: {variable: GEMINI_API_KEY}
    to:
      - POST https://generativelanguage.googleapis.com/v1beta/models/*
    only: true
  GEMINI_LOGIN:
    from:
      file: ${GEMINI_CLI_HOME:-~}/.gemini/oauth_creds.json
      token: access_token
      refresh_token: refresh_token
      id_token: id_token
      expires_at: expiry_date
      keep: [scope, token_type]
      token_url: https://oauth2.googleapis.com/token
      # Those of an installed program, which its makers publish and do not treat as secret.
      client_id: 681255809395-oo8ft2oprdrnp9e3aqf6av3hmdib135j.apps.googleusercontent.com
      client_secret: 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
    to:
      - POST https://cloudcode-pa.googleapis.com/v1internal:loadCodeAssist
      - POST https://cloudcode-pa.googleapis.com/v1internal:generateContent
      - POST https://cloudcode-pa.googleapis.com/v1internal:streamGenerateContent
      - POST https://cloudcode-pa.googleapis.com/v1internal:countTokens
      - POST https://cloudcode-pa.googleapis.com/v1internal:retrieveUserQuota
      - POST https://cloudcode-pa.googleapis.com/v1internal:listExperiments
      - POST https://cloudcode-pa.googleapis.com/v1internal:fetchAdminControls
      - GET https://www.googleapis.com/oauth2/v2/userinfo
      - POST https://oauth2.googleapis.com/tokeninfo
    only: true
