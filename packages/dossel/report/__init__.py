"""Pictures of the results, and the page that holds them."""
