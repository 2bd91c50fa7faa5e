"""All that the server writes, which is actions: who may, what they are, and their forms."""
