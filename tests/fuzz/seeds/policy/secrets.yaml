net: {allow: ["*.a.test", "GET https://b.test/**"]}
secrets:
  A: {from: "env:A", to: [b.test], header: "X: {}"}
limits: {upload: 1M}
