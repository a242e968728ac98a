# Lets a task build and test the project in the current folder, without its keys.
version: 1
level: medium
files:
  write: [.]
  readonly: [./Makefile]
  deny: ["**/*.pem"]
  hide: ["**/.env"]
exec:
  allow: [./build]
  deny: [curl]
env: {TZ: UTC}
limits: {memory: 2G, pids: 512, timeout: 10m}
