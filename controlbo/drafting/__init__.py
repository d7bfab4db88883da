"""Drafts a campaign file from recorded shots."""
