# OpenRouter's API, with your OPENROUTER_API_KEY, which the sandbox never holds.
version: 1
secrets:
  OPENROUTER_API_KEY: {from: "env:OPENROUTER_API_KEY", to: ["openrouter.ai:443"]}
