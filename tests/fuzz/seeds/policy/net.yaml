use: [./a.yaml]
strict: true
net:
  allow: [192.0.2.0/24:5432, "udp://[2001:db8::7]:123"]
  deny: 2001:db8::/32
limits: {cpus: 0.5, disk: 1.5GiB, timeout: 1h30m}
