# Functions that workflowcheck would flag although their result is the same on every replay.
decls: {}
