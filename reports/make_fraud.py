"""Writes fraud.parquet: simulated card payments, scored by two models. The docs' examples use it too.

    python reports/make_fraud.py

The challenger is the better model. Both are weaker on phone payments in Brazil, and the champion decays over
the weeks. One legitimate payment in ten is kept, with a weight of 10.
"""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

PAYMENTS, DAYS, FRAUD_RATE, KEPT = 40_000, 84, 0.008, 0.1


def fraud_table():
    rng = np.random.default_rng(7)
    fraud = rng.random(PAYMENTS) < FRAUD_RATE / (FRAUD_RATE + (1 - FRAUD_RATE) * KEPT)
    day = rng.integers(0, DAYS, PAYMENTS)
    country = rng.choice(
        ["US", "DE", "GB", "BR", "JP", "NZ"], PAYMENTS, p=[0.4, 0.2, 0.15, 0.15, 0.095, 0.005]
    )
    channel = rng.choice(["web", "shop", "phone"], PAYMENTS, p=[0.5, 0.3, 0.2])
    payments = pl.DataFrame(
        {
            "id": np.arange(PAYMENTS),
            "customer": rng.integers(0, PAYMENTS // 5, PAYMENTS),
            "day": np.datetime64(date(2025, 1, 6)) + day,
            "country": country,
            "channel": channel,
            "amount": rng.lognormal(3.6 + 0.9 * fraud, 1).round(2),
            "weight": np.where(fraud, 1, 1 / KEPT),
            "label": fraud.astype(np.int8),
        }
    )
    shared, blind = rng.normal(size=PAYMENTS), (country == "BR") & (channel == "phone")

    def scored(model, skill, decay):
        signal = 0.8 * shared + 0.6 * rng.normal(size=PAYMENTS)
        signal += fraud * (skill - decay * day / DAYS - 1.5 * blind)
        log_odds = np.log(FRAUD_RATE / (1 - FRAUD_RATE)) + skill * signal - skill**2 / 2
        return payments.with_columns(
            model=pl.lit(model), score=(1 / (1 + np.exp(-log_odds))).astype(np.float32)
        )

    return pl.concat([scored("champion", 2.7, 0.6), scored("challenger", 2.9, 0)])


if __name__ == "__main__":
    fraud_table().write_parquet(Path(__file__).with_name("fraud.parquet"))
