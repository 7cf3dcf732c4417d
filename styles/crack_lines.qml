<!DOCTYPE qgis>
<!-- Cracks drawn as lines. The next job turns each into a polygon in `defects`. -->
<qgis version="3.22.0" styleCategories="LayerConfiguration|Symbology|Fields|Forms">
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      <rule key="all" symbol="0" label="Drawn crack"/>
    </rules>
    <symbols>
      <symbol name="0" type="line">
        <layer class="SimpleLine">
          <Option type="Map">
            <Option type="QString" name="line_color" value="0,0,0,160"/>
            <Option type="QString" name="line_width" value="1"/><Option type="QString" name="capstyle" value="round"/>
          </Option>
        </layer>
        <layer class="SimpleLine">
          <Option type="Map">
            <Option type="QString" name="line_color" value="240,228,66,255"/>
            <Option type="QString" name="line_width" value="0.5"/><Option type="QString" name="capstyle" value="round"/>
          </Option>
        </layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <fieldConfiguration>
    <field name="kind"><editWidget type="ValueMap"><config><Option type="Map"><Option type="List" name="map">
      <Option type="Map"><Option type="QString" name="Crack, along or across as drawn" value="{2839923C-8B7D-419E-B84B-CA2FE9B80EC7}"/></Option>
      <Option type="Map"><Option type="QString" name="Sealed crack" value="sealed_crack"/></Option>
    </Option></Option></config></editWidget></field>
    <field name="severity"><editWidget type="ValueMap"><config><Option type="Map"><Option type="List" name="map">
      <Option type="Map"><Option type="QString" name="As measured" value="{2839923C-8B7D-419E-B84B-CA2FE9B80EC7}"/></Option>
      <Option type="Map"><Option type="QString" name="Low" value="low"/></Option>
      <Option type="Map"><Option type="QString" name="Medium" value="medium"/></Option>
      <Option type="Map"><Option type="QString" name="High" value="high"/></Option>
    </Option></Option></config></editWidget></field>
    <field name="inspected_at"><editWidget type="DateTime"><config>
      <Option type="Map">
        <Option type="QString" name="display_format" value="yyyy-MM-dd HH:mm"/>
        <Option type="QString" name="field_iso_format" value="true"/>
        <Option type="QString" name="allow_null" value="true"/>
      </Option>
    </config></editWidget></field>
  </fieldConfiguration>
  <aliases>
    <alias field="kind" name="Kind"/>
    <alias field="severity" name="Severity"/>
    <alias field="width_mm" name="Width (mm)"/>
    <alias field="note" name="Note"/>
    <alias field="inspector" name="Inspector"/>
    <alias field="inspected_at" name="Changed"/>
  </aliases>
  <defaults>
    <default field="inspector" expression="coalesce(nullif(@user_full_name, ''), @user_account_name)" applyOnUpdate="1"/>
    <default field="inspected_at" expression="now()" applyOnUpdate="1"/>
  </defaults>
  <editable>
    <field name="inspector" editable="0"/><field name="inspected_at" editable="0"/>
  </editable>
  <editorlayout>tablayout</editorlayout>
  <attributeEditorForm>
    <attributeEditorField name="kind" showLabel="1"/>
    <attributeEditorField name="severity" showLabel="1"/>
    <attributeEditorField name="width_mm" showLabel="1"/>
    <attributeEditorField name="note" showLabel="1"/>
    <attributeEditorContainer name="Last change" groupBox="1" showLabel="1" columnCount="1">
      <attributeEditorField name="inspector" showLabel="1"/>
      <attributeEditorField name="inspected_at" showLabel="1"/>
    </attributeEditorContainer>
  </attributeEditorForm>
  <previewExpression>replace(coalesce(kind, 'crack'), '_', ' ')</previewExpression>
</qgis>
