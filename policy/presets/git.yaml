# git with your own settings, even where no repository is granted.
version: 1
preset:
  git: true
exec:
  allow: [git, sh, /usr/lib/git-core, /usr/libexec/git-core]
