// User-facing text that the pages of the bids domain share.

export const FIRST_PRICE_CAVEAT = "Values assume a generalised first-price auction in equilibrium.";

/** The explanation of each `reason` why a bidder has no estimated value. */
export const REASON_DESCRIPTIONS = {
  "too few rows": "Too seldom above another bidder",
  "poor fit": "Outbidding by a constant explains the bids about as well",
  "rivals ignored": "The bids hardly follow the bid below",
  imprecise: "The margin of error is over 20%",
  "below the mean bid": "The value would be less than they bid",
  unbounded: "Ever higher values fit as well",
};
