# For code from untrusted users: as medium, on gVisor's kernel, and with tight limits.
version: 1
substrate: gvisor
baseline:
  writable_programs: false
limits:
  memory: 512M
  cpus: 0.5
  timeout: 30s
