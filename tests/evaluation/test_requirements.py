import pytest

import evenhand as eh
from evenhand.evaluation.requirements import checked


def test_the_names_that_pass_the_early_check_are_those_that_an_audit_gives(base, parts):
    audit = eh.audit(
        base.recommend(),
        train=parts.train,
        test=parts.test.with_columns(price=2),
        weight_column="price",
        mdg_shares=[0.05],
        intervals=False,
    )
    with pytest.raises(eh.InputError) as refused:
        checked("mdg_min7>0", [0.05])
    assert set(str(refused.value).partition("Choose from: ")[2].rstrip(".").split(", ")) == set(audit.metrics)
