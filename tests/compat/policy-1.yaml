# Every key of policy version 1, with what it means. It may gain lines, and never lose one.
version: 1
level: medium
use: [git]
mode: enforce
strict: false
substrate: native
files:
  read: [./data]
  write: [./out]
  readonly: [./out/fixed]
  deny: ["**/.env", "./data/*.key"]
exec:
  system: true
  allow: [./out/bin]
  deny: [curl]
net:
  allow:
    - example.com
    - "*.example.org:8443"
    - 192.0.2.0/24:5432
    - 198.51.100.7
    - "udp://[2001:db8::7]:123"
    - GET https://api.example.com/repos/acme/**
  deny: ["ads.example.org"]
secrets:
  API_TOKEN:
    from: env:API_TOKEN
    to: [keys.example.com]
    header: "Authorization: Bearer {}"
env: {TZ: UTC}
limits: {memory: 512M, cpus: 0.5, pids: 256, disk: 512M, timeout: 30s, upload: 100M}
tests:
  - allow: [read ./data/a, read ./data/sub/a.key, read ./out/a, write ./out/a, read ./out/fixed]
  - deny: [write ./data/a, read ./data/a.key, read ./out/deep/.env, write ./out/fixed, read ./other]
  - allow: [read /usr/bin/env, exec sh, exec ./out/bin/tool, write /tmp/new, write /workspace/a]
  - deny: [write /usr/bin/env, read /etc/shadow, exec curl, exec ./out/tool, exec /tmp/new]
  - allow: [connect example.com:80, connect example.com:443, connect keys.example.com:443]
  - deny: [connect example.com:22, connect www.example.com:443]
  - allow: [connect a.b.example.org:8443, connect 192.0.2.9:5432, connect 198.51.100.7:22]
  - deny: [connect example.org:8443, connect ads.example.org:8443, connect 192.0.2.9:5433]
  - allow: ["connect udp://[2001:db8::7]:123", GET https://api.example.com/repos/acme/a/b]
  - deny: ["connect tcp://[2001:db8::7]:123", POST https://api.example.com/repos/acme/a]
  - deny: [GET https://api.example.com/repos/other, connect 169.254.169.254:80]
