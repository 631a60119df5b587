from django.db import migrations

from seckill.accounts.roles import grant_new_permissions


def grant_permissions(apps: object, schema_editor: object) -> None:
    grant_new_permissions("view_shopsettings", "change_shopsettings")


class Migration(migrations.Migration):
    dependencies = [("seckill", "0003_grant_support_permissions")]

    operations = [migrations.RunPython(grant_permissions, migrations.RunPython.noop)]
