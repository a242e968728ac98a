# OpenAI's API, with your OPENAI_API_KEY, which the sandbox never holds.
version: 1
secrets:
  OPENAI_API_KEY: {from: "env:OPENAI_API_KEY", to: ["api.openai.com:443"]}
