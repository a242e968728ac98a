# For code that a model wrote: nothing that the command writes may run.
version: 1
baseline:
  writable_programs: false
