# git under your name and email, set up to branch and push with a read-only config.
version: 1
preset:
  git: true
exec:
  allow: [git, sh, /usr/lib/git-core, /usr/libexec/git-core]
