# Node and its package managers, with programs and native addons in node_modules.
version: 1
exec:
  allow:
    - node
    - npm
    - npx
    - pnpm
    - yarn
    - env # the first line of their scripts
    - sh # npm runs a package's scripts with it
    - ./node_modules
    - ~/.npm # where npx keeps what it runs
