import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import inventory.money


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0007_variants_and_free_sales"),
    ]

    operations = [
        migrations.CreateModel(
            name="Shipment",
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
                ("carrier", models.CharField(max_length=100, verbose_name="carrier")),
                ("tracking", models.CharField(blank=True, max_length=100, verbose_name="tracking number")),
                (
                    "shipped_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="shipped at"),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AlterModelOptions(
            name="order",
            options={
                "permissions": [
                    ("cancel_order", "Can cancel order"),
                    ("pay_order", "Can record a payment for order"),
                    ("refund_order", "Can refund order"),
                    ("export_order", "Can export order"),
                    ("ship_order", "Can mark order as shipped"),
                ],
                "verbose_name": "order",
                "verbose_name_plural": "orders",
            },
        ),
        migrations.AddField(
            model_name="delivery",
            name="city",
            field=models.CharField(blank=True, db_default="", max_length=100, verbose_name="city"),
        ),
        migrations.AddField(
            model_name="delivery",
            name="country",
            field=models.CharField(blank=True, db_default="", max_length=2, verbose_name="country"),
        ),
        migrations.AddField(
            model_name="delivery",
            name="postal_code",
            field=models.CharField(blank=True, db_default="", max_length=20, verbose_name="postcode"),
        ),
        migrations.AddField(
            model_name="delivery",
            name="region",
            field=models.CharField(blank=True, db_default="", max_length=100, verbose_name="region"),
        ),
        migrations.AddField(
            model_name="order",
            name="shipping_fee",
            field=models.DecimalField(
                db_default=0, decimal_places=2, default=0, max_digits=12, verbose_name="shipping fee"
            ),
        ),
        migrations.AlterField(
            model_name="outboxemail",
            name="topic",
            field=models.CharField(
                choices=[
                    ("placed", "Placed"),
                    ("paid", "Paid"),
                    ("expired", "Expired"),
                    ("cancelled", "Cancelled"),
                    ("refunded", "Refunded"),
                    ("refund_failed", "Refund Failed"),
                    ("shipped", "Shipped"),
                ],
                max_length=16,
            ),
        ),
        migrations.CreateModel(
            name="AddressChange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "changed_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="changed at"),
                ),
                ("by", models.CharField(blank=True, max_length=150, verbose_name="changed by")),
                ("previous", models.TextField(verbose_name="previous details")),
                (
                    "order",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="address_changes",
                        to="orders.order",
                        verbose_name="order",
                    ),
                ),
            ],
            options={
                "verbose_name": "address change",
                "verbose_name_plural": "address changes",
                "ordering": ["pk"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ShippingRate",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("country", models.CharField(max_length=2, verbose_name="country")),
                (
                    "fee",
                    models.DecimalField(
                        decimal_places=2,
                        max_digits=12,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="fee",
                    ),
                ),
                (
                    "currency",
                    models.CharField(
                        default=inventory.money.get_default_currency, max_length=3, verbose_name="currency"
                    ),
                ),
            ],
            options={
                "verbose_name": "shipping rate",
                "verbose_name_plural": "shipping rates",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("country", "currency"), name="one_rate_per_country_and_currency"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("fee__gte", 0)), name="shipping_fee_is_not_negative"
                    ),
                ],
            },
        ),
    ]
