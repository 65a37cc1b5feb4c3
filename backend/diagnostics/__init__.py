"""`labelloop doctor`. A check returns what it found, or raises a `UserError` that names the setting to change."""
