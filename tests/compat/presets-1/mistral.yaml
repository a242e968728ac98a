# Mistral's API, with your MISTRAL_API_KEY, which the sandbox never holds.
version: 1
secrets:
  MISTRAL_API_KEY: {from: "env:MISTRAL_API_KEY", to: ["api.mistral.ai:443"]}
