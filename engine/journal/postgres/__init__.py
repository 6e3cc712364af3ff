"""The store that many hosts share. Only `address` and `store` can be imported without psycopg."""
