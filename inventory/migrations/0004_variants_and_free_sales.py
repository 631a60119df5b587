from decimal import Decimal

import django.db.models.deletion
import django.db.models.expressions
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("inventory", "0003_validate_price_in_sale_currency"),
    ]

    operations = [
        migrations.CreateModel(
            name="Variant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=64, verbose_name="variant")),
                ("sku", models.CharField(blank=True, max_length=64, verbose_name="variant SKU")),
                ("units", models.IntegerField(verbose_name="units")),
                ("available", models.IntegerField(verbose_name="available")),
                ("sold", models.IntegerField(default=0, verbose_name="sold")),
            ],
            options={
                "ordering": ["pk"],
                "default_permissions": (),
            },
        ),
        migrations.RemoveConstraint(
            model_name="sale",
            name="sale_price_is_positive",
        ),
        migrations.AddField(
            model_name="ledgerentry",
            name="variant",
            field=models.CharField(blank=True, db_default="", max_length=64, verbose_name="variant"),
        ),
        migrations.AddField(
            model_name="sale",
            name="requires_delivery",
            field=models.BooleanField(
                default=True,
                help_text="Buyers give an address, and the order is shipped.",
                verbose_name="requires delivery",
            ),
        ),
        migrations.AddConstraint(
            model_name="sale",
            constraint=models.CheckConstraint(
                condition=models.Q(("price__gte", Decimal("0"))), name="sale_price_is_not_negative"
            ),
        ),
        migrations.AddField(
            model_name="variant",
            name="sale",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="variants",
                to="inventory.sale",
                verbose_name="sale",
            ),
        ),
        migrations.AddConstraint(
            model_name="variant",
            constraint=models.UniqueConstraint(
                fields=("sale", "name"), name="variant_name_is_unique_in_sale"
            ),
        ),
        migrations.AddConstraint(
            model_name="variant",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("available__gte", 0),
                    ("sold__gte", 0),
                    (
                        "units__gte",
                        django.db.models.expressions.CombinedExpression(
                            models.F("available"), "+", models.F("sold")
                        ),
                    ),
                ),
                name="variant_counts_are_within_units",
            ),
        ),
    ]
