# Your own project: the toolchains on your PATH, its own programs, git, and no .env files.
version: 1
preset:
  git: true
  project: true
files:
  hide:
    - "**/.env"
    - "**/.env.local"
    - "**/.env.*.local"
    - "**/.env.dev"
    - "**/.env.development"
    - "**/.env.staging"
    - "**/.env.prod"
    - "**/.env.production"
    - "**/.env.keys"
exec:
  allow: [./, /tmp, /var/tmp, ~/]
limits:
  disk: 8G
protect_settings: true # see policy/host-settings.yaml
