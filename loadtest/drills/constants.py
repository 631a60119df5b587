"""Values shared by the drills and their locustfile, which cannot import Django."""

BUYERS_PER_SECOND = 20  # The arrival rate until the final burst.
PAGE_REQUEST = "(pages)"  # Replaces the sale slug in a recorded response that is not for a purchase.
CHARGED = "charged"  # The code of a recorded response whose key identifies a successful payment.
