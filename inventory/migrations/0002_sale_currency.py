from django.db import migrations, models

import inventory.money


class Migration(migrations.Migration):
    dependencies = [("inventory", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="sale",
            name="currency",
            field=models.CharField(
                default=inventory.money.get_default_currency,
                editable=False,
                max_length=3,
                verbose_name="currency",
            ),
        ),
    ]
