"""Four real coding agents: how each is started, and how each keeps its login."""

import json
import time
from dataclasses import dataclass, field

import makers

PROGRAMS = "/usr/local/lib/bailey-tests/agents/bin"  # see scripts/install-deps


@dataclass
class Coder:
    profile: str
    variable: str
    commands: dict  # for each way, how it starts and how it resumes
    instructions: str
    settings: dict  # which ask for the agent's own sandbox, where it has one
    login_file: str
    login: callable
    with_login: dict = field(default_factory=dict)


def expired():
    return makers.web_token(time.time() - 60), int(time.time() - 60) * 1000


def claude_login(refresh):
    token, expiry = expired()
    return {"claudeAiOauth": {"accessToken": token, "refreshToken": refresh, "expiresAt": expiry,
                              "scopes": ["user:inference", "user:profile"],
                              "subscriptionType": "max"}}


def codex_login(refresh):
    return {"auth_mode": "chatgpt", "OPENAI_API_KEY": None, "last_refresh": "2020-01-01T00:00:00Z",
            "tokens": {"id_token": expired()[0], "access_token": expired()[0],
                       "refresh_token": refresh, "account_id": "account-1"}}


def gemini_login(refresh):
    token, expiry = expired()
    return {"access_token": token, "refresh_token": refresh, "id_token": expired()[0],
            "expiry_date": expiry, "token_type": "Bearer", "scope": "openid"}


def opencode_login(refresh):
    token, expiry = expired()
    return {"openai": {"type": "oauth", "access": token, "refresh": refresh, "expires": expiry,
                       "accountId": "account-1"}}


def gemini_settings(kind):
    return {".gemini/settings.json": json.dumps({
        "tools": {"sandbox": True}, "security": {"auth": {"selectedType": kind}}})}


def commands(start, resume, headless):
    return {"terminal": (start.split(), f"{start} {resume}".split()),
            "headless": (headless.format("").split(), headless.format(resume).split())}


CODERS = [
    Coder("claude", "ANTHROPIC_API_KEY",
          commands("claude", "-c", "claude {} -p"),
          ".claude/CLAUDE.md",
          {".claude/settings.json": json.dumps({
              "sandbox": {"enabled": True, "failIfUnavailable": True},
              "permissions": {"defaultMode": "default", "allow": ["Bash", "Write"]}})},
          ".claude/.credentials.json", claude_login),
    Coder("codex", "OPENAI_API_KEY",
          commands("codex", "resume --last", "codex exec {}"),
          ".codex/AGENTS.md", {".codex/config.toml": 'sandbox_mode = "workspace-write"\n'},
          ".codex/auth.json", codex_login),
    Coder("gemini-cli", "GEMINI_API_KEY",
          commands("gemini --yolo", "--resume latest", "gemini --yolo {} -p"),
          ".gemini/GEMINI.md", gemini_settings("gemini-api-key"),
          ".gemini/oauth_creds.json", gemini_login, gemini_settings("oauth-personal")),
    Coder("opencode", "ANTHROPIC_API_KEY",
          commands("opencode", "-c", "opencode run {}"),
          ".config/opencode/AGENTS.md", {}, ".local/share/opencode/auth.json", opencode_login),
]
