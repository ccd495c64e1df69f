"""The programs that adpick is compared with."""
