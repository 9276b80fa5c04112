"""Parse a reply into its answer and its boilerplate, for the rules and the NLI judge."""
