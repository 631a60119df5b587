from decimal import Decimal

import django.core.validators
import django.db.models.deletion
import django.db.models.expressions
import django.utils.timezone
from django.db import migrations, models

import inventory.money


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Product",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("sku", models.CharField(max_length=64, unique=True, verbose_name="SKU")),
                ("name", models.CharField(max_length=200, verbose_name="name")),
                ("description", models.TextField(blank=True, max_length=5000, verbose_name="description")),
                ("picture", models.ImageField(blank=True, upload_to="products/", verbose_name="picture")),
                (
                    "usual_price",
                    models.DecimalField(
                        blank=True,
                        decimal_places=2,
                        max_digits=12,
                        null=True,
                        validators=[inventory.money.validate_amount],
                        verbose_name="usual price",
                    ),
                ),
            ],
            options={
                "verbose_name": "product",
                "verbose_name_plural": "products",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("usual_price__gt", 0)), name="usual_price_is_positive"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Sale",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("slug", models.SlugField(max_length=64, unique=True, verbose_name="slug")),
                (
                    "price",
                    models.DecimalField(
                        decimal_places=2,
                        max_digits=12,
                        validators=[inventory.money.validate_amount],
                        verbose_name="price",
                    ),
                ),
                ("opens_at", models.DateTimeField(verbose_name="opens at")),
                ("closes_at", models.DateTimeField(db_index=True, verbose_name="closes at")),
                (
                    "limit_per_buyer",
                    models.PositiveIntegerField(
                        default=1,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                        verbose_name="limit per buyer",
                    ),
                ),
                (
                    "pay_within_seconds",
                    models.PositiveIntegerField(
                        default=600,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(2592000),
                        ],
                        verbose_name="seconds to pay",
                    ),
                ),
                (
                    "published",
                    models.BooleanField(
                        default=True, help_text="Only staff see a draft.", verbose_name="published"
                    ),
                ),
                (
                    "rehearsal",
                    models.BooleanField(
                        default=False,
                        help_text="Unlisted; takes no real money and sends no mail.",
                        verbose_name="rehearsal",
                    ),
                ),
                (
                    "challenge",
                    models.BooleanField(
                        default=False,
                        help_text="Each browser solves a small puzzle before it may buy.",
                        verbose_name="challenge",
                    ),
                ),
                (
                    "waiting_room",
                    models.BooleanField(
                        default=False,
                        help_text="Early arrivals are shuffled, then let in by turns.",
                        verbose_name="waiting room",
                    ),
                ),
                (
                    "product",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="sales",
                        to="inventory.product",
                        verbose_name="product",
                    ),
                ),
            ],
            options={
                "verbose_name": "sale",
                "verbose_name_plural": "sales",
                "permissions": [
                    ("steer_sale", "Can pause, resume, close and restock sale"),
                    ("audit_sale", "Can audit sale"),
                ],
            },
        ),
        migrations.CreateModel(
            name="LedgerEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="time")),
                (
                    "reason",
                    models.CharField(
                        choices=[
                            ("offered", "offered"),
                            ("restocked", "restocked"),
                            ("ordered", "ordered"),
                            ("expired", "expired"),
                            ("cancelled", "cancelled"),
                            ("refunded", "refunded"),
                            ("paused", "paused"),
                            ("resumed", "resumed"),
                            ("edited", "edited"),
                            ("closed", "closed"),
                        ],
                        max_length=16,
                        verbose_name="reason",
                    ),
                ),
                ("change", models.IntegerField(verbose_name="change")),
                ("by", models.CharField(blank=True, max_length=150, verbose_name="by")),
                ("note", models.TextField(blank=True, verbose_name="note")),
                ("key", models.UUIDField(editable=False, null=True)),
                (
                    "sale",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="ledger",
                        to="inventory.sale",
                        verbose_name="sale",
                    ),
                ),
            ],
            options={
                "verbose_name": "ledger entry",
                "verbose_name_plural": "ledger",
            },
        ),
        migrations.CreateModel(
            name="Stock",
            fields=[
                (
                    "sale",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="inventory.sale",
                        verbose_name="sale",
                    ),
                ),
                ("units", models.IntegerField(verbose_name="units")),
                ("available", models.IntegerField(verbose_name="available")),
                ("sold", models.IntegerField(default=0, verbose_name="sold")),
                ("revenue_cents", models.BigIntegerField(default=0)),
                ("paused", models.BooleanField(default=False, verbose_name="paused")),
                ("sealed", models.BooleanField(default=False, verbose_name="sealed")),
                ("version", models.BigIntegerField(default=0, verbose_name="version")),
            ],
            options={
                "verbose_name": "stock",
                "verbose_name_plural": "stock",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("available__gte", 0), ("sold__gte", 0)),
                        name="stock_is_never_negative",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            (
                                "units__gte",
                                django.db.models.expressions.CombinedExpression(
                                    models.F("available"), "+", models.F("sold")
                                ),
                            )
                        ),
                        name="stock_never_exceeds_units",
                    ),
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="sale",
            constraint=models.CheckConstraint(
                condition=models.Q(("price__gt", Decimal("0"))), name="sale_price_is_positive"
            ),
        ),
        migrations.AddConstraint(
            model_name="sale",
            constraint=models.CheckConstraint(
                condition=models.Q(("closes_at__gt", models.F("opens_at"))),
                name="sale_closes_after_it_opens",
                violation_error_message="A sale must close after it opens.",
            ),
        ),
        migrations.AddConstraint(
            model_name="sale",
            constraint=models.CheckConstraint(
                condition=models.Q(("limit_per_buyer__gt", 0)), name="sale_limit_is_positive"
            ),
        ),
        migrations.AddConstraint(
            model_name="sale",
            constraint=models.CheckConstraint(
                condition=models.Q(("pay_within_seconds__gt", 0)), name="sale_gives_time_to_pay"
            ),
        ),
        migrations.AddIndex(
            model_name="ledgerentry",
            index=models.Index(fields=["sale", "id"], name="ledger_of_a_sale"),
        ),
        migrations.AddIndex(
            model_name="ledgerentry",
            index=models.Index(
                condition=models.Q(("reason", "ordered"), _negated=True),
                fields=["reason", "id", "sale"],
                name="ledger_by_reason",
            ),
        ),
        migrations.AddConstraint(
            model_name="ledgerentry",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key__isnull", False)), fields=("key",), name="a_form_acts_once"
            ),
        ),
    ]
