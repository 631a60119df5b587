from django.db import migrations

from seckill.accounts.roles import grant_new_permissions


def grant_permissions(apps: object, schema_editor: object) -> None:
    grant_new_permissions("export_buyer", "erase_buyer")


class Migration(migrations.Migration):
    dependencies = [("seckill", "0002_grant_shipping_permissions")]

    operations = [migrations.RunPython(grant_permissions, migrations.RunPython.noop)]
