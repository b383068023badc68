"""Language-model agents: chat format, grammar, trie, sampler and trainer."""
