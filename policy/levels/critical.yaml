# For hostile tenants and regulated data: as medium, in a microVM under KVM, and with tighter limits.
version: 1
substrate: microvm
baseline:
  writable_programs: false
limits:
  memory: 256M
  cpus: 0.5
  timeout: 30s
