from django.db import migrations

from seckill.accounts.roles import create_roles


class Migration(migrations.Migration):
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("contenttypes", "0002_remove_content_type_name"),
    ]

    operations = [
        # Without these, finding one buyer or the staff reads every account.
        migrations.RunSQL("CREATE INDEX users_by_email ON auth_user (email)", "DROP INDEX users_by_email"),
        migrations.RunSQL("CREATE INDEX staff ON auth_user (id) WHERE is_staff", "DROP INDEX staff"),
        migrations.RunPython(lambda apps, schema_editor: create_roles(), migrations.RunPython.noop),
    ]
