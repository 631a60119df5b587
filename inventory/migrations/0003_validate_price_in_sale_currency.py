from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("inventory", "0002_sale_currency"),
    ]

    operations = [
        migrations.AlterField(
            model_name="sale",
            name="price",
            field=models.DecimalField(decimal_places=2, max_digits=12, verbose_name="price"),
        ),
    ]
