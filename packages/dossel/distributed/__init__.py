"""The only importer of Ray. Ray itself is imported only once `cluster` has set it up."""
