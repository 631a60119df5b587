"""The purchase form."""

from django import forms

from inventory.models import MAX_UNITS_PER_BUYER


class PurchaseForm(forms.Form):
    """Every field is hidden, so that the request is exactly what the confirmation page displayed."""

    key = forms.RegexField(r"\A[!-~]{1,128}\Z", widget=forms.HiddenInput)
    quantity = forms.IntegerField(min_value=1, max_value=MAX_UNITS_PER_BUYER, widget=forms.HiddenInput)
    price = forms.DecimalField(required=False, widget=forms.HiddenInput)
    variant = forms.CharField(required=False, widget=forms.HiddenInput)
