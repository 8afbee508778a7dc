"""The words under which products report the company or team that a user belongs to."""

KINDS = ("account", "company", "organization", "organisation", "org", "workspace", "team")
