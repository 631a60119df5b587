from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("inventory", "0004_variants_and_free_sales"),
        ("orders", "0006_index_payments_with_errors"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="order",
            name="order_has_units_and_price",
        ),
        migrations.AddField(
            model_name="order",
            name="variant",
            field=models.CharField(blank=True, db_default="", max_length=64, verbose_name="variant"),
        ),
        migrations.AddConstraint(
            model_name="order",
            constraint=models.CheckConstraint(
                condition=models.Q(("quantity__gt", 0), ("unit_price__gte", 0)),
                name="order_has_units_and_price",
            ),
        ),
    ]
