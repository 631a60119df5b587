import uuid

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("inventory", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="MailLanguage",
            fields=[
                (
                    "buyer",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("code", models.CharField(max_length=16)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Order",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.CharField(max_length=32, verbose_name="number")),
                ("quantity", models.IntegerField(verbose_name="quantity")),
                (
                    "unit_price",
                    models.DecimalField(decimal_places=2, max_digits=12, verbose_name="unit price"),
                ),
                ("currency", models.CharField(max_length=3, verbose_name="currency")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "waiting for payment"),
                            ("paid", "paid"),
                            ("expired", "expired"),
                            ("cancelled", "cancelled"),
                            ("refunded", "refunded"),
                        ],
                        default="pending",
                        max_length=10,
                        verbose_name="status",
                    ),
                ),
                (
                    "placed_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="placed at"),
                ),
                ("pay_by", models.DateTimeField(verbose_name="pay by")),
                ("paid_at", models.DateTimeField(blank=True, null=True, verbose_name="paid at")),
                ("ended_at", models.DateTimeField(blank=True, null=True, verbose_name="ended at")),
                ("units_returned", models.BooleanField(default=False, verbose_name="units returned")),
                (
                    "buyer",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="orders",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="buyer",
                    ),
                ),
                (
                    "sale",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="orders",
                        to="inventory.sale",
                        verbose_name="sale",
                    ),
                ),
            ],
            options={
                "verbose_name": "order",
                "verbose_name_plural": "orders",
                "permissions": [
                    ("cancel_order", "Can cancel order"),
                    ("pay_order", "Can record a payment for order"),
                    ("refund_order", "Can refund order"),
                    ("export_order", "Can export order"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                (
                    "order",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="orders.order",
                        verbose_name="order",
                    ),
                ),
                ("name", models.CharField(max_length=200, verbose_name="recipient")),
                ("address", models.TextField(max_length=1000, verbose_name="address")),
                ("phone", models.CharField(blank=True, max_length=40, verbose_name="phone")),
            ],
            options={
                "verbose_name": "delivery details",
                "verbose_name_plural": "delivery details",
            },
        ),
        migrations.CreateModel(
            name="Payment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.UUIDField(default=uuid.uuid4, editable=False, unique=True)),
                ("provider", models.CharField(max_length=16, verbose_name="provider")),
                (
                    "reference",
                    models.CharField(blank=True, db_index=True, max_length=255, verbose_name="reference"),
                ),
                ("amount", models.DecimalField(decimal_places=2, max_digits=17, verbose_name="amount")),
                ("currency", models.CharField(max_length=3, verbose_name="currency")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("started", "started"),
                            ("abandoned", "abandoned"),
                            ("counted", "received"),
                            ("refund_due", "refund due"),
                            ("refunded", "refunded"),
                        ],
                        default="started",
                        max_length=10,
                        verbose_name="state",
                    ),
                ),
                (
                    "started_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="started at"),
                ),
                ("received_at", models.DateTimeField(blank=True, null=True, verbose_name="received at")),
                (
                    "refund_cause",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("late", "It arrived after the order had ended."),
                            ("double", "The order was already paid."),
                            ("wrong_amount", "It was not the order's amount or currency."),
                            ("staff", "The shop refunded the order."),
                        ],
                        max_length=12,
                        verbose_name="cause of refund",
                    ),
                ),
                ("refunded_at", models.DateTimeField(blank=True, null=True, verbose_name="refunded at")),
                ("follow_up_at", models.DateTimeField(blank=True, null=True, verbose_name="next follow-up")),
                ("follow_ups", models.IntegerField(default=0, verbose_name="follow-ups")),
                ("last_error", models.TextField(blank=True, verbose_name="last error")),
                (
                    "order",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="payments",
                        to="orders.order",
                        verbose_name="order",
                    ),
                ),
            ],
            options={
                "verbose_name": "payment",
                "verbose_name_plural": "payments",
            },
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "topic",
                    models.CharField(
                        choices=[
                            ("placed", "Placed"),
                            ("paid", "Paid"),
                            ("expired", "Expired"),
                            ("refunded", "Refunded"),
                        ],
                        max_length=10,
                    ),
                ),
                ("send_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("tries", models.IntegerField(default=0)),
                (
                    "order",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notices",
                        to="orders.order",
                    ),
                ),
                (
                    "payment",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="orders.payment",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="order",
            index=models.Index(fields=["buyer", "sale"], name="orders_of_a_buyer"),
        ),
        migrations.AddIndex(
            model_name="order",
            index=models.Index(fields=["sale", "id"], name="orders_of_a_sale"),
        ),
        migrations.AddIndex(
            model_name="order",
            index=models.Index(
                condition=models.Q(("status", "pending"), _negated=True),
                fields=["status", "id", "sale"],
                name="orders_by_status",
            ),
        ),
        migrations.AddIndex(
            model_name="order",
            index=models.Index(
                condition=models.Q(("ended_at", None), ("paid_at", None)),
                fields=["pay_by"],
                name="orders_to_expire",
            ),
        ),
        migrations.AddConstraint(
            model_name="order",
            constraint=models.UniqueConstraint(fields=("number",), name="order_number_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="order",
            constraint=models.CheckConstraint(
                condition=models.Q(("quantity__gt", 0), ("unit_price__gt", 0)),
                name="order_has_units_and_price",
            ),
        ),
        migrations.AddConstraint(
            model_name="order",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("ended_at", None),
                        ("paid_at", None),
                        ("status", "pending"),
                        ("units_returned", False),
                    ),
                    models.Q(
                        ("ended_at", None),
                        ("paid_at__isnull", False),
                        ("status", "paid"),
                        ("units_returned", False),
                    ),
                    models.Q(
                        ("ended_at__isnull", False),
                        ("paid_at", None),
                        ("status__in", ["expired", "cancelled"]),
                        ("units_returned", True),
                    ),
                    models.Q(("ended_at__isnull", False), ("paid_at__isnull", False), ("status", "refunded")),
                    _connector="OR",
                ),
                name="order_status_fits_its_history",
            ),
        ),
        migrations.AddIndex(
            model_name="payment",
            index=models.Index(
                condition=models.Q(("follow_up_at__isnull", False)),
                fields=["follow_up_at"],
                name="payments_to_follow_up",
            ),
        ),
        migrations.AddIndex(
            model_name="payment",
            index=models.Index(
                condition=models.Q(("state", "refund_due")), fields=["id"], name="refunds_due"
            ),
        ),
        migrations.AddConstraint(
            model_name="payment",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state", "counted")),
                fields=("order",),
                name="one_payment_counts_for_an_order",
            ),
        ),
        migrations.AddConstraint(
            model_name="payment",
            constraint=models.UniqueConstraint(
                condition=models.Q(("reference", ""), _negated=True),
                fields=("order", "provider", "reference"),
                name="payment_is_recorded_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="payment",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("state__in", ["started", "abandoned", "counted", "refund_due", "refunded"])
                ),
                name="payment_state_is_known",
            ),
        ),
    ]
