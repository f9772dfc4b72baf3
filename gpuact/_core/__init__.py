"""Plain data that every other layer shares: dtypes, views, launches and errors."""
