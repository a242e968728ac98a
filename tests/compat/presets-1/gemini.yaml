# Google's Gemini API, with your GEMINI_API_KEY, which the sandbox never holds.
version: 1
secrets:
  GEMINI_API_KEY: {from: "env:GEMINI_API_KEY", to: ["generativelanguage.googleapis.com:443"]}
