from django.db import migrations

CREATE_VARIANTS = """
    INSERT INTO inventory_variant (sale_id, name, sku, units, available, sold)
    SELECT sale_id, '', '', units, available, sold FROM inventory_stock
"""


class Migration(migrations.Migration):
    dependencies = [("inventory", "0004_variants_and_free_sales")]

    operations = [migrations.RunSQL(CREATE_VARIANTS, "DELETE FROM inventory_variant")]
