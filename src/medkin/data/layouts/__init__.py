"""Which files under a root are pictures, volumes and masks, and what their folders say of them."""
