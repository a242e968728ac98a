# For the user's own tools: writable folders may hold programs.
version: 1
baseline:
  writable_programs: true
