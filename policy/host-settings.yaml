# Settings that a program on the host reads from a project's folders, and that can make it run
# something. docs/host-settings.md says what bailey does about them.
#
# Each entry is a file, or a folder with all that it holds, and may start in any folder. A name may
# have one *, though not at its end: what is set aside gets a suffix, and must no longer match.
# A folder is listed whole where it can be, since its mount outlasts an editor's replacing a file in
# it. Its parts are listed where its program must write beside them.
settings:
  # Editors
  - .vscode
  - "*.code-workspace"
  - .idea
  - .run
  - .zed
  - .helix
  - .exrc
  - .nvim.lua
  - .nvimrc
  - .lazy.lua
  - .dir-locals.el
  - .dir-locals-2.el
  - .devcontainer
  - .devcontainer.json
  # direnv, and what its extensions source
  - .envrc
  - .envrc.local
  - .envrc.private
  - .direnv/*.rc
  # mise
  - mise.toml
  - mise.*.toml
  - .mise.toml
  - .mise.*.toml
  - .miserc.toml
  - .rtx.toml
  - .rtx.*.toml
  - .mise
  - .mise-tasks
  - mise-tasks
  - mise/config.toml
  - mise/config.*.toml
  - mise/conf.d
  - mise/tasks
  - .config/mise
  - .config/mise.toml
  - .config/mise.*.toml
  # Managers of git's hooks
  - .pre-commit-config.yaml
  - .pre-commit-config.yml
  - prek.toml
  - .husky/*-applypatch
  - .husky/*-commit
  - .husky/*-msg
  - .husky/post-checkout
  - .husky/post-merge
  - .husky/post-rewrite
  - .husky/pre-auto-gc
  - .husky/pre-push
  - .husky/pre-rebase
  - .lefthook
  - .lefthook-local
  - lefthook*.json
  - lefthook*.jsonc
  - lefthook*.toml
  - lefthook*.yaml
  - lefthook*.yml
  - .lefthook*.json
  - .lefthook*.jsonc
  - .lefthook*.toml
  - .lefthook*.yaml
  - .lefthook*.yml
  - .config/lefthook*.json
  - .config/lefthook*.jsonc
  - .config/lefthook*.toml
  - .config/lefthook*.yaml
  - .config/lefthook*.yml
  # Several agents
  - .mcp.json
  - .agents/plugins
  - .agents/skills
  # Claude Code, which keeps work trees and memory beside these
  - .claude/settings*.json
  - .claude/launch.json
  - .claude/agents
  - .claude/commands
  - .claude/hooks
  - .claude/plugins
  - .claude/skills
  - .claude/workflows
  # Codex
  - .codex
  # Gemini CLI, which keeps work trees beside these
  - .gemini/settings.json
  - .gemini/.env
  - .gemini/sandbox.Dockerfile
  - .gemini/sandbox.bashrc
  - .gemini/agents
  - .gemini/commands
  - .gemini/extensions
  - .gemini/hooks
  - .gemini/policies
  - .gemini/skills
  # opencode, which writes a .gitignore and plans beside these
  - opencode.json
  - opencode.jsonc
  - tui.json
  - tui.jsonc
  - .opencode/*.json
  - .opencode/*.jsonc
  - .opencode/.npmrc
  - .opencode/bun.lock
  - .opencode/bunfig.toml
  - .opencode/node_modules
  - .opencode/agent
  - .opencode/agents
  - .opencode/command
  - .opencode/commands
  - .opencode/mode
  - .opencode/modes
  - .opencode/plugin
  - .opencode/plugins
  - .opencode/skill
  - .opencode/skills
  - .opencode/tool
  - .opencode/tools
  # Cursor
  - .cursor/*.json
  - .cursor/agents
  - .cursor/commands
  - .cursor/hooks
  - .cursor/skills
  # Other agents
  - .aider.conf.yml
  - .github/hooks
  - .kiro/hooks
  - .kiro/settings
  - .roo/mcp.json
  - .windsurf/hooks.json

# Nobody opens these folders as a project, and what they hold must stay as it was shipped.
passed_over:
  - .git
  - node_modules
  - site-packages
  - .cargo/git
  - .cargo/registry
  - go/pkg/mod
