import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("orders", "0001_initial"), migrations.swappable_dependency(settings.AUTH_USER_MODEL)]

    operations = [
        migrations.RenameModel("Notice", "OutboxEmail"),
        migrations.AddField(
            model_name="order",
            name="sku",
            field=models.CharField(db_default="", max_length=64, verbose_name="SKU"),
        ),
        migrations.CreateModel(
            name="PassRevocation",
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
                ("salt", models.CharField(max_length=32)),
            ],
            options={"default_permissions": ()},
        ),
    ]
