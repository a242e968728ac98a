# Anthropic's API, with your ANTHROPIC_API_KEY, which the sandbox never holds.
version: 1
secrets:
  ANTHROPIC_API_KEY: {from: "env:ANTHROPIC_API_KEY", to: ["api.anthropic.com:443"]}
